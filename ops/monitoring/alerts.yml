# Prometheus alert rules. They expect the workers to be scraped as the job `patmd`.
groups:
  - name: patmd
    rules:
      - alert: PatmdDown
        expr: up{job="patmd"} == 0 or absent(up{job="patmd"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A worker can't be scraped. Posts wait in Kafka while none runs.
      - alert: PatmdWaitingOnDependency
        expr: sum(rate(patmd_outage_retries_total[2m])) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: A dependency has been failing for ten minutes. `patmd doctor` names it.
      - alert: PatmdFallingBehind
        expr: max by (topic) (patmd_consumer_lag) > 1000 and max by (topic) (deriv(patmd_consumer_lag[10m])) >= 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The backlog of {{ $labels.topic }} isn't shrinking. Add model capacity or workers.
      - alert: PatmdDeadLetters
        expr: sum by (topic) (increase(patmd_dead_letters_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Records of {{ $labels.topic }} couldn't be used. See `patmd dlq list`.
      - alert: PatmdPostsUnseen
        expr: sum(rate(patmd_errors_total[15m])) / sum(rate(patmd_verdicts_total[15m])) > 0.05
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over 5% of posts go to review because they couldn't be seen or judged.
      - alert: PatmdIndexBehind
        expr: min_over_time(patmd_index_lag_revisions[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The vector index hasn't caught up for ten minutes. Check Milvus.
      - alert: PatmdOftenOverturned
        expr: >-
          sum by (policy) (increase(patmd_reviews_total{outcome="overturned"}[6h]))
          / sum by (policy) (increase(patmd_reviews_total[6h])) > 0.5
          and sum by (policy) (increase(patmd_reviews_total[6h])) > 50
        labels: { severity: warning }
        annotations:
          summary: Moderators overturn most reviewed {{ $labels.policy }} verdicts. See `patmd report`.
      - alert: PatmdFlagsJumped
        expr: max by (policy) (patmd_alarm{alarm="flags_jumped"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Flags under {{ $labels.policy }} have doubled. See `patmd status`.
      - alert: PatmdOverturnsJumped
        expr: max by (policy) (patmd_alarm{alarm="overturns_jumped"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Moderators overturn twice as many {{ $labels.policy }} verdicts as before. See `patmd status`.
      - alert: PatmdQueueOutgrowsTeam
        expr: max by (policy) (patmd_alarm{alarm="queue_outgrows_team"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The queue of {{ $labels.policy }} has outgrown the team. See `patmd status`.
      - alert: PatmdCalibrationLapsed
        expr: max by (policy) (patmd_alarm{alarm="calibration_lapsed"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The calibration of {{ $labels.policy }} has lapsed, and no refit has replaced it. See `patmd status`.
      - alert: PatmdPolicyUnreviewed
        expr: max by (policy) (patmd_alarm{alarm="unreviewed"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Nothing under {{ $labels.policy }} has been reviewed for a week. See `patmd status`.
      - alert: PatmdShortcutsWithdrawn
        expr: max by (policy) (patmd_alarm{alarm="shortcuts_withdrawn"}) > 0
        labels: { severity: warning }
        annotations:
          summary: The shortcuts of {{ $labels.policy }} lost too many flags, and were withdrawn. See `patmd status`.
