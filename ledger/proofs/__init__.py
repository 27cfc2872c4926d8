"""Evidence that other people's tools can check: RFC 6962 trees, and the C2SP formats."""
