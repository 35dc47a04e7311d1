# Makes the names on Launches and Jobs true, and the claims of LogRequests. Without it, the operator runs no Launch and serves no Launch's output.
# The chart installs it for the namespaces that it serves. Applied as it stands, it holds for all.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: troupe-launches}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [troupe.run], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [launches]}]
  # A variable is evaluated when it is first needed.
  variables:
    - {name: me, expression: request.userInfo.username}
    - name: launches
      expression: authorizer.group('troupe.run').resource('launches').namespace(request.namespace).name(object.metadata.name)
    - name: templates
      expression: authorizer.group('troupe.run').resource('templates').namespace(request.namespace)
    - {name: attests, expression: variables.launches.check('attest').allowed()}
    - {name: approves, expression: variables.templates.name(object.spec.templateRef.name).check('approve').allowed()}
    - name: added
      expression: object.spec.?decisions.orValue([]).filter(d, !(d in oldObject.spec.?decisions.orValue([])))
    # From the status as it was, so that nobody decides ahead of a preview.
    - name: gates
      expression: >-
        oldObject.status.?steps.orValue([]).filter(s, s.name == variables.added[0].step && s.reason == 'WaitingForApproval')
    - {name: notes, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldNotes, expression: "oldObject.metadata.?annotations.orValue({})"}
  validations:
    # The operator and `troupe doctor` send this name in a dry run, and look for these words.
    - expression: object.metadata.name != 'troupe-policy-probe'
      message: the policy is in force, in version 1

    - expression: oldObject != null || variables.templates.name(object.spec.templateRef.name).check('launch').allowed()
      messageExpression: "'you may not launch the Template ' + object.spec.templateRef.name"
      reason: Forbidden
    - expression: oldObject != null || object.spec.by == variables.me || variables.attests
      messageExpression: "'spec.by must be your own name, ' + variables.me"
      reason: Forbidden
    # A backup restores decisions. The operator never runs such a copy.
    - expression: oldObject != null || !has(object.spec.decisions) || 'troupe.run/uid' in variables.notes && variables.attests
      message: a new Launch has no decisions
      reason: Forbidden
    # A copy is held for its annotation, so to take that away is to launch it.
    - expression: >-
        oldObject == null || !('troupe.run/uid' in variables.oldNotes)
        || variables.notes[?'troupe.run/uid'].orValue('') == variables.oldNotes['troupe.run/uid']
        || variables.templates.name(object.spec.templateRef.name).check('launch').allowed()
      messageExpression: "'you may not launch the Template ' + object.spec.templateRef.name"
      reason: Forbidden
    # A CronJob takes such a Launch for its own, and Templates may take choices from its outputs.
    - expression: >-
        !object.metadata.?labels['troupe.run/cronjob'].hasValue()
        || oldObject != null && object.metadata.labels['troupe.run/cronjob'] == oldObject.metadata.?labels['troupe.run/cronjob'].orValue('')
        || variables.attests
        || authorizer.group('troupe.run').resource('cronjobs').namespace(request.namespace).check('patch').allowed()
      message: the label troupe.run/cronjob needs the right to patch CronJobs
      reason: Forbidden

    - expression: oldObject == null || size(variables.added) == 0 || size(variables.added) == 1 && variables.approves
      messageExpression: >-
        size(variables.added) > 1 ? 'add one decision at a time' : 'you may not approve the Template ' + object.spec.templateRef.name
      reason: Forbidden
    - expression: oldObject == null || size(variables.added) == 0 || variables.added[0].by == variables.me || variables.attests
      messageExpression: "'a decision must have your own name, ' + variables.me"
      reason: Forbidden
    - expression: oldObject == null || size(variables.added) == 0 || size(variables.gates) == 1 && !object.spec.abort
      messageExpression: "'the step ' + variables.added[0].step + ' does not wait for approval'"
      reason: Forbidden
    - expression: >-
        oldObject == null || size(variables.added) == 0 || size(variables.gates) == 0 || !has(variables.gates[0].template)
        || variables.templates.name(variables.gates[0].template).check('approve').allowed()
      messageExpression: "'you may not approve the Template ' + variables.gates[0].template"
      reason: Forbidden

    - expression: oldObject == null || object.spec.abort == oldObject.spec.abort || object.spec.by == variables.me || variables.approves || variables.attests
      message: only its launcher and its approvers may abort a Launch
      reason: Forbidden
    # An owner reference would delete it, as a TTL does.
    - expression: >-
        oldObject == null
        || object.spec.?ttlSecondsAfterFinished == oldObject.spec.?ttlSecondsAfterFinished
          && object.metadata.?labels == oldObject.metadata.?labels
          && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
          && object.metadata.?finalizers == oldObject.metadata.?finalizers
          && variables.notes.all(key, key == 'troupe.run/aborted-by' || key in variables.oldNotes && variables.notes[key] == variables.oldNotes[key])
          && variables.oldNotes.all(key, key in variables.notes)
        || object.spec.by == variables.me || variables.launches.check('delete').allowed()
      message: only its launcher, and whoever may delete it, may change the TTL or the metadata of a Launch
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: troupe-launches}
spec: {policyName: troupe-launches, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: troupe-names}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [troupe.run], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [jobs, launches]}]
  variables:
    - {name: keys, expression: "['troupe.run/created-by', 'troupe.run/aborted-by', 'troupe.run/resumed-by']"}
    - {name: notes, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldNotes, expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"}
    - {name: added, expression: "variables.keys.filter(key, key in variables.notes && !(key in variables.oldNotes))"}
  validations:
    - expression: variables.keys.all(key, !(key in variables.oldNotes) || key in variables.notes && variables.notes[key] == variables.oldNotes[key])
      message: the annotations created-by, aborted-by and resumed-by of troupe.run never change
      reason: Forbidden
    - expression: >-
        variables.added.all(key, variables.notes[key] == request.userInfo.username)
        || authorizer.group('troupe.run').resource('launches').namespace(request.namespace).check('attest').allowed()
      messageExpression: "'the annotations created-by, aborted-by and resumed-by of troupe.run must have your own name, ' + request.userInfo.username"
      reason: Forbidden
    - expression: >-
        oldObject == null || variables.added.all(key,
          key == 'troupe.run/aborted-by' && object.spec.abort && !oldObject.spec.abort
          || key == 'troupe.run/resumed-by' && oldObject.spec.?suspend.orValue(false) && !object.spec.suspend)
      message: the annotations created-by, aborted-by and resumed-by of troupe.run are set along with what they name
      reason: Forbidden
    # The operator goes by these two to decide who may read a preview's diff.
    - expression: >-
        oldObject == null || request.resource.resource != 'jobs' || !oldObject.metadata.?labels['troupe.run/preview'].hasValue()
        || object.metadata.?labels['troupe.run/preview'].hasValue()
          && variables.notes[?'troupe.run/template'].orValue('') == variables.oldNotes[?'troupe.run/template'].orValue('')
      message: a preview keeps its label troupe.run/preview and its annotation troupe.run/template
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: troupe-names}
spec: {policyName: troupe-names, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: troupe-triggers}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [troupe.run], apiVersions: ["*"], operations: [UPDATE], resources: [cronjobs]}]
  variables:
    - {name: asked, expression: "object.metadata.?annotations['troupe.run/trigger'].orValue('')"}
  validations:
    - expression: >-
        variables.asked in ['', oldObject.metadata.?annotations['troupe.run/trigger'].orValue('')]
        || variables.asked.split(' ', 3)[?2].orValue('') == request.userInfo.username
        || authorizer.group('troupe.run').resource('launches').namespace(request.namespace).check('attest').allowed()
      messageExpression: "'the annotation troupe.run/trigger must end in your own name, ' + request.userInfo.username"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: troupe-triggers}
spec: {policyName: troupe-triggers, validationActions: [Deny]}
---
# The operator takes a LogRequest as proof that its creator has the rights that it claims.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: troupe-logs}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [troupe.run], apiVersions: ["*"], operations: [CREATE], resources: [logrequests]}]
  variables:
    - name: templates
      expression: authorizer.group('troupe.run').resource('templates').namespace(object.spec.launchNamespace)
    - {name: approves, expression: variables.templates.name(object.spec.template).check('approve').allowed()}
  validations:
    # The operator sends this name in a dry run, and looks for these words.
    - expression: object.metadata.name != 'troupe-policy-probe'
      message: the policy is in force, in version 1
    - expression: variables.templates.name(object.spec.template).check('get').allowed() || variables.approves
      messageExpression: "'you may not read the output of this Launch: it takes get or approve on the Template ' + object.spec.template"
      reason: Forbidden
    - expression: >-
        !has(object.spec.previewsOf)
        || variables.approves && variables.templates.name(object.spec.previewsOf).check('approve').allowed()
      message: only those who may approve can read the whole of a preview
      reason: Forbidden
    # Everyone may create one, so nobody must be able to keep the operator from deleting it.
    - expression: "!has(object.metadata.finalizers)"
      message: a LogRequest has no finalizers
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: troupe-logs}
spec: {policyName: troupe-logs, validationActions: [Deny]}
