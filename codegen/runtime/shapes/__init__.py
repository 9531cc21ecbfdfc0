"""What an op takes, and how a call's dtypes, sizes and attributes are matched with that."""
