"""The support desk: a small shop's customers, orders and stock."""
