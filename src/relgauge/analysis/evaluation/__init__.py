"""Standard metrics of one or many arms, leaderboards, and how much two arms' lists differ."""
