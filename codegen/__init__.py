"""Turns spec/ into generated/ and the generated pages of docs/. Run it with ./codegen.sh."""
