/* What the shop sells. */
MODEL (
  name shop.products,
  kind SEED (path '../seeds/products.csv'),
  columns (product_id INT, name TEXT, category TEXT, price DECIMAL(8, 2)),
  grain product_id
);
