MODEL (
  name shop.monthly_revenue,
  kind FULL,
  grain month
);

SELECT
  DATE_TRUNC('month', order_date)::DATE AS month,
  SUM(orders)::BIGINT AS orders,
  SUM(revenue)::DECIMAL(14, 2) AS revenue
FROM shop.daily_revenue
GROUP BY 1
