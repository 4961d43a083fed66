"""The models that grade a query and an item, and the store of their labels."""
