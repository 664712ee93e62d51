"""The geometry of what the pages draw. The templates turn it into SVG."""
