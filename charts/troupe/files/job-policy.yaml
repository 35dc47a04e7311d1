# These admission policies check who may attach a Job to a CronJob, who may ask for a rerun and who may override
# maintenance windows. They also refuse a start time in the past, and an object so large that etcd would have no room
# for its status.
#
# `attest` on Launches is Troupe's own RBAC verb. It lets the operator and the console act in another user's name.
#
# The chart limits the policies to the namespaces that it serves. Applied directly, this file covers all namespaces.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: troupe-cronjobs}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [troupe.run], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [jobs]}]
  variables:
    # These are the CronJobs that the Job refers to, by owner or by label, before and after the change.
    - name: named
      expression: >-
        [oldObject, object].map(job, job == null ? [] :
          job.metadata.?ownerReferences.orValue([])
            .map(owner, owner.kind == 'CronJob' && owner.apiVersion.startsWith('troupe.run/'), [owner.name, owner.uid])
          + job.metadata.?labels.orValue({}).map(key, key == 'troupe.run/cronjob', [job.metadata.labels[key]]))
    - {name: added, expression: "variables.named[1].map(one, !(one in variables.named[0]), one[0])"}
    - {name: rights, expression: "authorizer.group('troupe.run')"}
  validations:
    # A CronJob counts such a Job as its own: the Job delays its next run, and Templates may take choices from its
    # outputs.
    # The cost limit allows two authorization checks in one expression, so all new references must name the same
    # CronJob.
    - expression: >-
        size(variables.added) == 0
        || variables.rights.resource('launches').namespace(request.namespace).check('attest').allowed()
        || variables.added.all(name, name == variables.added[0])
          && variables.rights.resource('cronjobs').namespace(request.namespace).name(variables.added[0]).check('patch').allowed()
      message: a CronJob as owner, or the label troupe.run/cronjob, needs the right to patch that CronJob, and both must name the same one
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: troupe-cronjobs}
spec: {policyName: troupe-cronjobs, validationActions: [Deny]}
---
# The operator creates a copy of a Job that has one of these annotations, so the right to patch must not be enough to set one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: troupe-reruns}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [troupe.run], apiVersions: ["*"], operations: [UPDATE], resources: [jobs]}]
  variables:
    - name: asked
      expression: >-
        ['troupe.run/rerun', 'troupe.run/rerun-failed'].map(key,
          !(object.metadata.?annotations[?key].orValue('') in ['', oldObject.metadata.?annotations[?key].orValue('')]),
          object.metadata.annotations[key])
    - {name: rights, expression: "authorizer.group('troupe.run')"}
  validations:
    # To find out whether this policy is in force, the operator sends this value in a dry run.
    - expression: "!('troupe-policy-probe' in variables.asked)"
      message: the policy is in force, in version 1
    - expression: >-
        size(variables.asked) == 0
        || variables.rights.resource('launches').namespace(request.namespace).check('attest').allowed()
        || variables.asked.all(value, value.split(' ', 3)[?2].orValue('') == request.userInfo.username)
          && variables.rights.resource('jobs').namespace(request.namespace).check('create').allowed()
      messageExpression: "'a request to rerun a Job needs the right to create Jobs, and must end in your own name, ' + request.userInfo.username"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: troupe-reruns}
spec: {policyName: troupe-reruns, validationActions: [Deny]}
---
# `override` is Troupe's own RBAC verb on MaintenanceWindows. The console has it, and checks its user's right itself.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: troupe-windows}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [troupe.run], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [jobs, launches]}]
  matchConditions:
    - name: timed-or-relabelled
      expression: >-
        oldObject == null ? has(object.spec.overrideWindows) || has(object.spec.startAt)
        : request.resource.resource == 'jobs' && (object.metadata.?labels != oldObject.metadata.?labels
          || object.metadata.?annotations[?'troupe.run/inherited-labels'] != oldObject.metadata.?annotations[?'troupe.run/inherited-labels'])
  variables:
    - {name: rights, expression: "authorizer.group('troupe.run')"}
    - {name: isJob, expression: "request.resource.resource == 'jobs'"}
    - {name: overrides, expression: "oldObject == null && object.spec.?overrideWindows.orValue(false)"}
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
  validations:
    # To find out whether this policy is in force, the operator sends this name in a dry run.
    - expression: object.metadata.name != 'troupe-policy-probe'
      message: the policy is in force, in version 1
    - expression: "!variables.overrides || variables.rights.resource('maintenancewindows').namespace(request.namespace).check('override').allowed()"
      message: "you may not override maintenance windows: overrideWindows needs the verb override on maintenancewindows"
      reason: Forbidden
    # The history names whoever overrode. The policy troupe-names keeps this annotation true.
    - expression: "!(variables.overrides && variables.isJob) || 'troupe.run/created-by' in variables.annotations"
      messageExpression: "'a Job with overrideWindows must say who creates it; add the annotation troupe.run/created-by: ' + request.userInfo.username"
    # A copy from a backup may have a time in the past, and so may the Job of a step, which has that of its Launch.
    - expression: >-
        oldObject != null || !has(object.spec.startAt) || 'troupe.run/uid' in variables.annotations
        || variables.isJob && object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'Launch')
        || timestamp(object.spec.startAt) >= timestamp(object.metadata.creationTimestamp) - duration('5m')
      messageExpression: "'startAt is in the past: it is now ' + string(object.metadata.creationTimestamp) + '; check the date and the zone'"
    # Windows select a Job by its labels. Whoever may create Jobs could choose any labels anyway.
    - expression: >-
        oldObject == null || has(oldObject.status.completionTime)
        || variables.rights.resource('jobs').namespace(request.namespace).check('create').allowed()
      message: maintenance windows select by labels, so changing those of an unfinished Job needs the right to create Jobs
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: troupe-windows}
spec: {policyName: troupe-windows, validationActions: [Deny]}
---
# etcd stores at most 1.5 MiB of JSON for an object and its status. An object that nearly fills that could never get a
# status.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: troupe-sizes}
spec:
  # If the size cannot be worked out, etcd's own limit still applies.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [troupe.run], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [jobs, launches, cronjobs, templates, inventories]}
  # CEL cannot write JSON, but `format` writes nearly the same, and these variables correct for the differences.
  # Each is evaluated only if it is needed, and has a cost limit of its own that allows one pass over 3 million characters.
  variables:
    # 8 KiB stay free at first. Later changes may take half of that, so that a Job of the largest size can be aborted.
    - {name: limit, expression: "1536 * 1024 - (oldObject == null ? 8 : 4) * 1024"}
    # The API server drops managedFields from an object that would not fit with them.
    - name: texts
      expression: >-
        [object, oldObject].map(one, one != null,
          '"%s%s"'.format([one.spec, one.metadata.map(key, key != 'managedFields', {key: one.metadata[key]})]))
    - {name: text, expression: "variables.texts[0]"}
    # These two remove escaped backslashes and quotes. After them, each backslash starts an escape and each quote starts
    # or ends a string.
    - {name: noBackslashes, expression: 'variables.text.replace(r"\\", "__")'}
    - {name: plain, expression: 'variables.noBackslashes.replace(r''\"'', "__")'}
    # The quotes around the whole text make this match what lies between the strings.
    - {name: gaps, expression: 'variables.plain.findAll(''"[^"]*"'')'}
    - {name: syntax, expression: variables.gaps.join()}
    - {name: spaces, expression: 'size(variables.syntax.split(" ")) - 1'}
    # `format` gives every fraction six decimals. One that does not end in 000 is counted with 17 in JSON.
    - {name: fractions, expression: 'size(variables.syntax.split(".")) - 1'}
    - {name: shortFractions, expression: 'size(variables.syntax.findAll(r"\.\d{3}000"))'}
    # Kubernetes escapes each of these characters as six bytes. One pattern for them all would be far slower than a
    # search for each.
    - {name: less, expression: 'size(variables.plain.split("<")) - 1'}
    - {name: greater, expression: 'size(variables.plain.split(">")) - 1'}
    - {name: ampersands, expression: 'size(variables.plain.split("&")) - 1'}
    - {name: bells, expression: 'size(variables.plain.findAll(r"\\[av]"))'}
    - {name: controls, expression: 'size(variables.plain.findAll(r"\\x[01]"))'}
    - {name: separators, expression: 'size(variables.plain.findAll(r"\\u202[89]"))'}
    # `format` escapes these characters, and JSON does not.
    - {name: unprintable, expression: 'size(variables.plain.findAll(r"\\(x7|[uU])"))'}
    - name: bytes
      expression: >-
        size(bytes(variables.text)) - variables.spaces + 11 * variables.fractions - 14 * variables.shortFractions
        + 5 * (variables.less + variables.greater + variables.ampersands) + 4 * variables.bells + 2 * variables.controls
        + 3 * variables.separators - 3 * variables.unprintable
  validations:
    # No character takes more than six bytes, so most objects pass at the first test.
    # The second lets an object change that was too large before this policy came, as long as it does not grow.
    - expression: >-
        6 * size(variables.text) <= variables.limit
        || oldObject != null && object.spec == oldObject.spec && size(variables.text) <= size(variables.texts[1])
        || size(variables.text) <= 3000000 && variables.bytes <= variables.limit
      messageExpression: >-
        'this %s is too large: etcd must have room for its status, so it may take %d bytes as JSON, and it takes %s.'.format([
          request.kind.kind, variables.limit, size(variables.text) <= 3000000 ? 'about ' + string(variables.bytes) : 'far more'])
        + ' Move playbooks, inventories or variables to a git source or a ConfigMap'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: troupe-sizes}
spec: {policyName: troupe-sizes, validationActions: [Deny]}
