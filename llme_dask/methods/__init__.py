"""The merging methods. Each is a function that calls its stages; `config/methods.py` gives them their names."""
