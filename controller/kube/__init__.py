"""The only package that knows kubernetes-asyncio. Its errors stop here."""
