"""The HTML report, its PNG figures and the Markdown model card."""
