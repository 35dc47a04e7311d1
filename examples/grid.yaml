# A batch of 10,000 data records. Each is an inventory host, so each gets a result of its own, and a retry covers
# only the records that still need one.
apiVersion: troupe.run/v1alpha1
kind: Job
metadata:
  name: grid
spec:
  slices: {size: 500, parallel: 4}
  retry: {maxRetries: 2, backoffSeconds: 1}
  memory: 256Mi
  inventory:
    inline: |
      [records]
      record-[00001:10000]

      [records:vars]
      ansible_connection=local
  playbook:
    inline: |
      - hosts: records
        gather_facts: false
        tasks:
          - name: Add the record to the totals
            ansible.builtin.set_stats:
              data:
                records: 1
                sum: "{{ inventory_hostname.split('-')[1] | int(base=10) }}"
