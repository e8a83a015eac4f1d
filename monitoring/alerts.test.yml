# For `promtool test rules`. Each case is healthy for ten minutes, and then is not.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'jetbox_consumer_oldest_message_age_seconds{queue="orders",consumer="points"}', values: 20x10 40x10 }
      - { series: 'jetbox_consumer_latency_objective_seconds{queue="orders",consumer="points"}', values: 30x21 }
    alert_rule_test:
      - { eval_time: 10m, alertname: JetboxConsumerLate }
      - eval_time: 20m
        alertname: JetboxConsumerLate
        exp_alerts:
          - exp_labels: { severity: page, queue: orders, consumer: points }
            exp_annotations: { summary: "points misses its objective. Run: jetbox status --queue orders" }
  - interval: 1m
    input_series:
      - { series: 'jetbox_outbox_oldest_message_age_seconds{queue="orders"}', values: 50x10 70x10 }
    alert_rule_test:
      - { eval_time: 10m, alertname: JetboxOutboxLate }
      - eval_time: 20m
        alertname: JetboxOutboxLate
        exp_alerts:
          - exp_labels: { severity: page, queue: orders }
            exp_annotations: { summary: "Messages are not being published. Run: jetbox status --queue orders" }
  - interval: 1m
    input_series:
      - { series: 'jetbox_queue_has_leader{queue="orders"}', values: 1x10 0x10 }
    alert_rule_test:
      - { eval_time: 10m, alertname: JetboxNoRelay }
      - eval_time: 20m
        alertname: JetboxNoRelay
        exp_alerts:
          - exp_labels: { severity: page, queue: orders }
            exp_annotations: { summary: "No relay leads orders." }
  - interval: 1m
    input_series:
      - { series: 'jetbox_outbox_failed_messages{queue="orders"}', values: 0x10 1x10 }
    alert_rule_test:
      - { eval_time: 10m, alertname: JetboxPublishFailed }
      - eval_time: 20m
        alertname: JetboxPublishFailed
        exp_alerts:
          - exp_labels: { severity: page, queue: orders }
            exp_annotations: { summary: "The broker refused a message. Run: jetbox dlq list --publishes --queue orders" }
  - interval: 1m
    input_series:
      - { series: 'jetbox_consumer_parked_messages{queue="orders",consumer="points",status="dead"}', values: 0x10 1x10 }
      - { series: 'jetbox_consumer_parked_messages{queue="orders",consumer="points",status="held"}', values: 5x21 }
    alert_rule_test:
      - { eval_time: 10m, alertname: JetboxDeadLetters }
      - eval_time: 20m
        alertname: JetboxDeadLetters
        exp_alerts:
          - exp_labels: { severity: ticket, queue: orders, consumer: points }
            exp_annotations: { summary: "Run: jetbox dlq list --consumer points" }
  - interval: 1m
    input_series:
      - { series: 'jetbox_consumer_errors_total{queue="orders",consumer="points"}', values: 0+1x10 60+50x10 }
      - { series: 'jetbox_consumer_processed_total{queue="orders",consumer="points"}', values: 0+100x21 }
    alert_rule_test:
      - { eval_time: 10m, alertname: JetboxConsumerErrors }
      - eval_time: 20m
        alertname: JetboxConsumerErrors
        exp_alerts:
          - exp_labels: { severity: ticket, queue: orders, consumer: points }
            exp_annotations: { summary: "More than a tenth of the attempts of points fail." }
  - interval: 1m
    input_series:
      - { series: 'jetbox_consumer_expired_unread_total{queue="orders",consumer="points"}', values: 0x10 1x10 }
    alert_rule_test:
      - { eval_time: 10m, alertname: JetboxExpiredUnread }
      - eval_time: 20m
        alertname: JetboxExpiredUnread
        exp_alerts:
          - exp_labels: { severity: page, queue: orders, consumer: points }
            exp_annotations: { summary: "points has stopped at a gap. Run: jetbox status --queue orders" }
  - interval: 1m
    input_series:
      - { series: 'jetbox_relay_repairs_total{queue="orders"}', values: 0x10 1x10 }
    alert_rule_test:
      - { eval_time: 10m, alertname: JetboxStreamRepaired }
      - eval_time: 20m
        alertname: JetboxStreamRepaired
        exp_alerts:
          - exp_labels: { severity: ticket, queue: orders }
            exp_annotations: { summary: "The broker lost messages of orders, and the relay sent them again. Look at the broker." }
  - interval: 1m
    input_series:
      - { series: 'jetbox_outbox_kept_messages{queue="orders"}', values: 0x10 500x10 }
    alert_rule_test:
      - { eval_time: 10m, alertname: JetboxOutboxKeptForConsumer }
      - eval_time: 20m
        alertname: JetboxOutboxKeptForConsumer
        exp_alerts:
          - exp_labels: { severity: ticket, queue: orders }
            exp_annotations: { summary: "The outbox grows, for a consumer that is behind. Run: jetbox status --queue orders" }
  - interval: 1m
    input_series:
      - { series: 'jetbox_stream_fill_ratio{queue="orders"}', values: 0.8x10 0.95x10 }
    alert_rule_test:
      - { eval_time: 10m, alertname: JetboxStreamNearlyFull }
      - eval_time: 20m
        alertname: JetboxStreamNearlyFull
        exp_alerts:
          - exp_labels: { severity: ticket, queue: orders }
            exp_annotations: { summary: "The stream of orders is over 90% full." }
  - interval: 1m
    input_series:
      - { series: 'jetbox_reconcile_mismatches{kind="missing"}', values: 0x10 2x10 }
    alert_rule_test:
      - { eval_time: 10m, alertname: JetboxResultsWrong }
      - eval_time: 20m
        alertname: JetboxResultsWrong
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations: { summary: "The business result differs between the two sides. Run: jetbox reconcile" }
  - interval: 1m
    input_series:
      - { series: 'jetbox_dashboard_up', values: 1x10 0x10 }
    alert_rule_test:
      - { eval_time: 10m, alertname: JetboxBlind }
      - eval_time: 20m
        alertname: JetboxBlind
        exp_alerts:
          - exp_labels: { severity: ticket }
            exp_annotations: { summary: "Part of Jetbox is not being measured, so other alerts cannot fire. Run: jetbox doctor" }
  - interval: 1m
    input_series:
      - { series: 'jetbox_relay_trouble_seconds{cause="broker-login"}', values: 0x10 60+60x10 }
    alert_rule_test:
      - { eval_time: 9m, alertname: JetboxInTrouble }
      - eval_time: 20m
        alertname: JetboxInTrouble
        exp_alerts:
          - exp_labels: { severity: page, cause: broker-login }
            exp_annotations: { summary: "A relay or consumer keeps failing: broker-login. Run: jetbox status" }
  - interval: 1m
    input_series:
      - { series: 'jetbox_problem{queue="orders",stage="stream",code="broker-down"}', values: _x10 1x11 }
    alert_rule_test:
      - { eval_time: 9m, alertname: JetboxProblem }
      - eval_time: 20m
        alertname: JetboxProblem
        exp_alerts:
          - exp_labels: { severity: ticket, queue: orders, stage: stream, code: broker-down }
            exp_annotations: { summary: "See docs/runbook.md#broker-down" }
  # These counters are above zero when they are first scraped. An hour later, that is no longer news.
  - interval: 1m
    input_series:
      - { series: 'jetbox_consumer_expired_unread_total{queue="orders",consumer="points"}', values: _x10 16x80 }
    alert_rule_test:
      - { eval_time: 9m, alertname: JetboxExpiredUnread }
      - eval_time: 20m
        alertname: JetboxExpiredUnread
        exp_alerts:
          - exp_labels: { severity: page, queue: orders, consumer: points }
            exp_annotations: { summary: "points has stopped at a gap. Run: jetbox status --queue orders" }
      - { eval_time: 80m, alertname: JetboxExpiredUnread }
  - interval: 1m
    input_series:
      - { series: 'jetbox_relay_repairs_total{queue="orders"}', values: _x10 1x80 }
    alert_rule_test:
      - { eval_time: 9m, alertname: JetboxStreamRepaired }
      - eval_time: 20m
        alertname: JetboxStreamRepaired
        exp_alerts:
          - exp_labels: { severity: ticket, queue: orders }
            exp_annotations: { summary: "The broker lost messages of orders, and the relay sent them again. Look at the broker." }
      - { eval_time: 80m, alertname: JetboxStreamRepaired }
