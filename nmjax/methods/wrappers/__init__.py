"""Parts that add one behaviour to any rule or search."""
