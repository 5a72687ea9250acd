"""From statistics to text, tables and plots. Its libraries are imported on first use."""
