"""The study `views`: vehicle type and viewpoint classification, after Azim et al."""
