name: late_orders
profile: late_orders
flags:
  send_anonymous_usage_stats: false
