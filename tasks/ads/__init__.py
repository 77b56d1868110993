"""TV ad matching, slot pricing and auctions."""
