/* Revenue by day and category. Each batch starts as soon as its own days of orders are done. */
MODEL (
  name shop.daily_revenue,
  kind INCREMENTAL_BY_TIME_RANGE (time_column order_date, batch_size 7),
  end '2025-12-31',
  grain (order_date, category),
  audits (revenue_is_positive)
);

SELECT
  o.order_date,
  p.category,
  COUNT(*) AS orders,
  SUM(o.quantity * p.price)::DECIMAL(12, 2) AS revenue /* Before tax */
FROM shop.orders AS o
JOIN shop.products AS p ON p.product_id = o.product_id
WHERE o.order_date BETWEEN @start_date AND @end_date
GROUP BY o.order_date, p.category
