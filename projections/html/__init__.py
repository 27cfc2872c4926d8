"""Templates and charts, which an evidence pack and the server's pages share."""
