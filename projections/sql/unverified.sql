-- For how many holds has a release been asked for, and not confirmed?
SELECT count(*) AS unverified FROM holds WHERE downstream = 'asked'
