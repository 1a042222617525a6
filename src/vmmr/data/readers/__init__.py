"""One reader per dataset format. `factory.py` lists the formats and detects them."""
