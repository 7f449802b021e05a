-- What each customer has spent, rebuilt whole on every run.
MODEL (
  name shop.customer_totals,
  kind FULL,
  grain customer,
  audits (
    unique_values(columns := customer)
  )
);

SELECT
  customer,
  COUNT(*) AS orders,
  SUM(amount) AS spent
FROM shop.orders
GROUP BY
  customer
