# Scrape the relays, the consumers and `jetbox dashboard`. The dashboard's series go on while the others are down.
groups:
  - name: jetbox
    rules:
      - alert: JetboxConsumerLate
        expr: >
          max by (queue, consumer) (jetbox_consumer_oldest_message_age_seconds)
            > max by (queue, consumer) (jetbox_consumer_latency_objective_seconds)
        for: 30s
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.consumer }} misses its objective. Run: jetbox status --queue {{ $labels.queue }}"
      - alert: JetboxOutboxLate
        expr: max by (queue) (jetbox_outbox_oldest_message_age_seconds) > 60
        for: 30s
        labels: { severity: page }
        annotations:
          summary: "Messages are not being published. Run: jetbox status --queue {{ $labels.queue }}"
      - alert: JetboxNoRelay
        expr: max by (queue) (jetbox_queue_has_leader) == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "No relay leads {{ $labels.queue }}."
      - alert: JetboxInTrouble
        expr: >
          max by (queue, consumer, cause) (jetbox_relay_trouble_seconds or jetbox_consumer_trouble_seconds) > 60
        labels: { severity: page }
        annotations:
          summary: "A relay or consumer keeps failing: {{ $labels.cause }}. Run: jetbox status"
      - alert: JetboxProblem
        expr: max by (queue, consumer, stage, code) (jetbox_problem) > 0
        for: 2m
        labels: { severity: ticket }
        annotations:
          summary: "See docs/runbook.md#{{ $labels.code }}"
      - alert: JetboxPublishFailed
        expr: max by (queue) (jetbox_outbox_failed_messages) > 0
        labels: { severity: page }
        annotations:
          summary: "The broker refused a message. Run: jetbox dlq list --publishes --queue {{ $labels.queue }}"
      - alert: JetboxDeadLetters
        expr: max by (queue, consumer) (jetbox_consumer_parked_messages{status="dead"}) > 0
        labels: { severity: ticket }
        annotations:
          summary: "Run: jetbox dlq list --consumer {{ $labels.consumer }}"
      - alert: JetboxConsumerErrors
        expr: >
          sum by (queue, consumer) (rate(jetbox_consumer_errors_total[5m]))
            / sum by (queue, consumer) (rate(jetbox_consumer_errors_total[5m]) + rate(jetbox_consumer_processed_total[5m]))
            > 0.1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "More than a tenth of the attempts of {{ $labels.consumer }} fail."
      - alert: JetboxExpiredUnread
        # A counter that is above zero when it is first scraped has no increase.
        expr: >
          max by (queue, consumer) (
            increase(jetbox_consumer_expired_unread_total[1h]) > 0
              or (jetbox_consumer_expired_unread_total > 0 unless last_over_time(jetbox_consumer_expired_unread_total[1d] offset 1h))
              or jetbox_consumer_since_expiry_seconds)
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.consumer }} has stopped at a gap. Run: jetbox status --queue {{ $labels.queue }}"
      - alert: JetboxOutboxKeptForConsumer
        expr: max by (queue) (jetbox_outbox_kept_messages) > 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "The outbox grows, for a consumer that is behind. Run: jetbox status --queue {{ $labels.queue }}"
      - alert: JetboxStreamRepaired
        expr: >
          max by (queue) (
            increase(jetbox_relay_repairs_total[1h]) > 0
              or (jetbox_relay_repairs_total > 0 unless last_over_time(jetbox_relay_repairs_total[1d] offset 1h))
              or jetbox_queue_since_repair_seconds < 3600)
        labels: { severity: ticket }
        annotations:
          summary: "The broker lost messages of {{ $labels.queue }}, and the relay sent them again. Look at the broker."
      - alert: JetboxStreamNearlyFull
        expr: max by (queue) (jetbox_stream_fill_ratio) > 0.9
        labels: { severity: ticket }
        annotations:
          summary: "The stream of {{ $labels.queue }} is over 90% full."
      - alert: JetboxResultsWrong
        expr: sum(jetbox_reconcile_mismatches) > 0
        labels: { severity: ticket }
        annotations:
          summary: "The business result differs between the two sides. Run: jetbox reconcile"
      - alert: JetboxBlind
        expr: >
          absent(jetbox_dashboard_up == 1) or jetbox_stream_up == 0 or jetbox_consumer_checked == 0 or jetbox_reconcile_up == 0
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "Part of Jetbox is not being measured, so other alerts cannot fire. Run: jetbox doctor"
