"""Readers for the exports of annotation tools and detection datasets. Each yields label rows."""
