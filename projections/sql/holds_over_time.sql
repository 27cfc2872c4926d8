-- How many holds were issued, and how many ended in each way, in each slice of the period?
-- What a wrong clock put outside the period counts in its first or last slice.
SELECT greatest(0, least($slices - 1, (epoch_us("at") - $start) // $width)) AS slice,
       movement, count(*) AS holds
FROM hold_movements WHERE in_period(position) GROUP BY ALL
