"""`convert`: the plan of a result, the workers that make it, and the report."""
