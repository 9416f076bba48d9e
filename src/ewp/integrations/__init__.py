"""Bridges to other libraries. Each module needs an extra, and `import ewp` loads none of them."""
