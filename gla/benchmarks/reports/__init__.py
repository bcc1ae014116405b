"""Results as terminal tables, SVG charts and HTML pages."""
