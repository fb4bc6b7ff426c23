"""Explaining many users shard by shard: in bounded memory, resumably, here or on a cluster."""
