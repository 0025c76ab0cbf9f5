name: failed-runs
description: Post failed Airflow tasks to Teams, and mention their owners.
when: {change: run.failed, level: task}
where: {platform: airflow}
once_per: 1h
do:
  - teams: {to: owners}

tests:
  - name: the task's owner is mentioned
    given:
      entity: {type: dataJob, platform: airflow, name: load_orders}
      after: {run: failed}
      lookups: {owners: [ann]}
    expect:
      - teams: {mention: ann}
  - name: the flow's own failure would be a repeat
    given:
      entity: {type: dataFlow, platform: airflow, name: nightly}
      after: {run: failed}
    expect: nothing
