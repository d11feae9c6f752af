"""Function transforms: vmap, reverse mode and forward mode, nested in any order."""
