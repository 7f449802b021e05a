test_totals_add_up_by_customer:
  model: shop.customer_totals
  inputs:
    shop.orders:
      rows:
        - {customer: ada, amount: 10}
        - {customer: ada, amount: 2.5}
        - {customer: bo, amount: 4}
  outputs:
    query:
      rows:
        - {customer: ada, orders: 2, spent: 12.5}
        - {customer: bo, orders: 1, spent: 4}
