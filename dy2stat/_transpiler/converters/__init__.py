"""One rewrite of the syntax tree per construct."""
