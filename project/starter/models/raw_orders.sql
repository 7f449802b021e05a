-- Orders as they arrive. In a real project this is a table that something else loads.
MODEL (
  name shop.raw_orders,
  kind SEED (
    path '../seeds/raw_orders.csv'
  ),
  columns (
    order_id INT,
    customer TEXT,
    amount DECIMAL(10, 2),
    order_date DATE
  ),
  grain order_id
);
