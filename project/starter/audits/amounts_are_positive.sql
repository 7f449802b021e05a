-- An audit returns the rows that are wrong.
AUDIT (
  name amounts_are_positive
);

SELECT
  *
FROM @this_model
WHERE
  amount <= 0
