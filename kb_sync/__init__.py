"""Labels in, cases and patterns out. The only writer of cases."""
