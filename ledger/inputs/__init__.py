"""What people and programs hand in: JSON Lines, policy files, and times as they are typed."""
