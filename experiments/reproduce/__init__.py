"""Every table and figure of both papers, beside the published ones."""
