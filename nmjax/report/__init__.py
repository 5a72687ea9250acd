"""Results as users see them, with their statistics, tables and plots.

`Trials`, `Study`, `Sweep` and `Studies` are the public classes. Each passes its work to a
`Comparison`, which judges trials by the rules in `scoring` and the tests in `statistics`. `pages`
puts a comparison into words and tables, `formats` writes those out, and `plots` draws it.
"""
