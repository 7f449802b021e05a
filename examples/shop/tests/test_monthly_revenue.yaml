test_days_add_up_to_months:
  model: shop.monthly_revenue
  inputs:
    shop.daily_revenue:
      - { order_date: 2025-01-30, category: tea, orders: 2, revenue: 10.50 }
      - { order_date: 2025-01-31, category: coffee, orders: 1, revenue: 14.50 }
      - { order_date: 2025-02-01, category: tea, orders: 3, revenue: 21.60 }
  outputs:
    query:
      - { month: 2025-01-01, orders: 3, revenue: 25.00 }
      - { month: 2025-02-01, orders: 3, revenue: 21.60 }
