# These admission policies check who may launch, approve and abort a Launch, who may read its output, and that the user
# names recorded on Launches and Jobs are true. The operator trusts those names, so without these policies it runs no
# Launch and serves no Launch's output.
#
# `launch` and `approve` are Troupe's own RBAC verbs on Templates. `attest` on Launches lets the operator and the console
# act in another user's name. The clients repeat these rules in Python, and tests/integration/test_rights.py tests both.
#
# The chart limits the policies to the namespaces that it serves. Applied directly, this file covers all namespaces.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: troupe-launches}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [troupe.run], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [launches]}]
  # A variable is evaluated only when it is first needed, so those that read `oldObject` do not fail on a CREATE.
  variables:
    - {name: me, expression: request.userInfo.username}
    - name: launches
      expression: authorizer.group('troupe.run').resource('launches').namespace(request.namespace).name(object.metadata.name)
    - name: templates
      expression: authorizer.group('troupe.run').resource('templates').namespace(request.namespace)
    - {name: attests, expression: variables.launches.check('attest').allowed()}
    - {name: approves, expression: variables.templates.name(object.spec.templateRef.name).check('approve').allowed()}
    # These are the decisions that this request adds.
    - name: added
      expression: object.spec.?decisions.orValue([]).filter(d, !(d in oldObject.spec.?decisions.orValue([])))
    # This is the step that the new decision is for, if the stored status says that it waits for approval. So nobody can
    # decide before the step's preview has ended.
    - name: waitingSteps
      expression: >-
        oldObject.status.?steps.orValue([]).filter(s, s.name == variables.added[0].step && s.reason == 'WaitingForApproval')
    # These are the workflows between the Launch's Template and that step's, if the step is nested.
    - name: within
      expression: >-
        oldObject == null || size(variables.added) == 0 || size(variables.waitingSteps) == 0 ? []
        : variables.waitingSteps[0].?within.orValue([])
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
  validations:
    # To find out whether this policy is in force, the operator and `troupe doctor` send this name in a dry run.
    - expression: object.metadata.name != 'troupe-policy-probe'
      message: the policy is in force, in version 1

    - expression: oldObject != null || variables.templates.name(object.spec.templateRef.name).check('launch').allowed()
      messageExpression: "'you may not launch the Template ' + object.spec.templateRef.name"
      reason: Forbidden
    - expression: oldObject != null || object.spec.by == variables.me || variables.attests
      messageExpression: "'spec.by must be your own name, ' + variables.me"
      reason: Forbidden
    # Only a copy from a backup may be created with decisions, and the operator never runs such a copy.
    - expression: oldObject != null || !has(object.spec.decisions) || 'troupe.run/uid' in variables.annotations && variables.attests
      message: a new Launch has no decisions
      reason: Forbidden
    # The operator holds a copy back because of its uid annotation, so removing that annotation amounts to launching it.
    - expression: >-
        oldObject == null || !('troupe.run/uid' in variables.oldAnnotations)
        || variables.annotations[?'troupe.run/uid'].orValue('') == variables.oldAnnotations['troupe.run/uid']
        || variables.templates.name(object.spec.templateRef.name).check('launch').allowed()
      messageExpression: "'you may not launch the Template ' + object.spec.templateRef.name"
      reason: Forbidden
    # AWX's launch API finds a job's Launch by this name, so nobody else may put a Launch in its place.
    - expression: oldObject != null || !object.metadata.name.matches('^awx[.][0-9]+$') || variables.attests
      message: names such as awx.123 are reserved for Launches that are made through AWX's launch API
      reason: Forbidden
    # A CronJob counts a Launch with this label as its own, and Templates may take their choices from its outputs.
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
    - expression: oldObject == null || size(variables.added) == 0 || size(variables.waitingSteps) == 1 && !object.spec.abort
      messageExpression: "'the step ' + variables.added[0].step + ' does not wait for approval'"
      reason: Forbidden
    - expression: >-
        oldObject == null || size(variables.added) == 0 || size(variables.waitingSteps) == 0 || !has(variables.waitingSteps[0].template)
        || variables.templates.name(variables.waitingSteps[0].template).check('approve').allowed()
      messageExpression: "'you may not approve the Template ' + variables.waitingSteps[0].template"
      reason: Forbidden
    # The cost limit allows no loop over authorization checks, so there is one rule for each possible level.
    - expression: size(variables.within) <= 0 || variables.templates.name(variables.within[0]).check('approve').allowed()
      messageExpression: "'you may not approve the Template ' + variables.within[0]"
      reason: Forbidden
    - expression: size(variables.within) <= 1 || variables.templates.name(variables.within[1]).check('approve').allowed()
      messageExpression: "'you may not approve the Template ' + variables.within[1]"
      reason: Forbidden
    - expression: size(variables.within) <= 2 || variables.templates.name(variables.within[2]).check('approve').allowed()
      messageExpression: "'you may not approve the Template ' + variables.within[2]"
      reason: Forbidden
    - expression: size(variables.within) <= 3 || variables.templates.name(variables.within[3]).check('approve').allowed()
      messageExpression: "'you may not approve the Template ' + variables.within[3]"
      reason: Forbidden
    - expression: size(variables.within) <= 4 || variables.templates.name(variables.within[4]).check('approve').allowed()
      messageExpression: "'you may not approve the Template ' + variables.within[4]"
      reason: Forbidden

    - expression: oldObject == null || object.spec.abort == oldObject.spec.abort || object.spec.by == variables.me || variables.approves || variables.attests
      message: only its launcher and its approvers may abort a Launch
      reason: Forbidden
    # Metadata is guarded like the TTL, because an owner reference can get a Launch deleted too.
    - expression: >-
        oldObject == null
        || object.spec.?ttlSecondsAfterFinished == oldObject.spec.?ttlSecondsAfterFinished
          && object.metadata.?labels == oldObject.metadata.?labels
          && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
          && object.metadata.?finalizers == oldObject.metadata.?finalizers
          && variables.annotations.all(key, key == 'troupe.run/aborted-by' || key in variables.oldAnnotations && variables.annotations[key] == variables.oldAnnotations[key])
          && variables.oldAnnotations.all(key, key in variables.annotations)
        || object.spec.by == variables.me || variables.launches.check('delete').allowed()
      message: only its launcher, and whoever may delete it, may change the TTL or the metadata of a Launch
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: troupe-launches}
spec: {policyName: troupe-launches, validationActions: [Deny]}
---
# This policy keeps the annotations true that say who created, aborted, resumed or continued a Job or a Launch.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: troupe-names}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules: [{apiGroups: [troupe.run], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [jobs, launches]}]
  variables:
    - {name: keys, expression: "['troupe.run/created-by', 'troupe.run/aborted-by', 'troupe.run/resumed-by', 'troupe.run/continued-by']"}
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"}
    - {name: added, expression: "variables.keys.filter(key, key in variables.annotations && !(key in variables.oldAnnotations))"}
  validations:
    - expression: variables.keys.all(key, !(key in variables.oldAnnotations) || key in variables.annotations && variables.annotations[key] == variables.oldAnnotations[key])
      message: the annotations created-by, aborted-by, resumed-by and continued-by of troupe.run never change
      reason: Forbidden
    - expression: >-
        variables.added.all(key, variables.annotations[key] == request.userInfo.username)
        || authorizer.group('troupe.run').resource('launches').namespace(request.namespace).check('attest').allowed()
      messageExpression: "'the annotations created-by, aborted-by, resumed-by and continued-by of troupe.run must have your own name, ' + request.userInfo.username"
      reason: Forbidden
    - expression: >-
        variables.added.all(key, oldObject == null ? key != 'troupe.run/aborted-by' || object.spec.abort :
          key == 'troupe.run/aborted-by' && object.spec.abort && !oldObject.spec.abort
          || key == 'troupe.run/resumed-by' && oldObject.spec.?suspend.orValue(false) && !object.spec.suspend
          || key == 'troupe.run/continued-by' && object.spec.?continueRollout.orValue('') != oldObject.spec.?continueRollout.orValue(''))
      message: the annotations created-by, aborted-by, resumed-by and continued-by of troupe.run are set along with what they name
      reason: Forbidden
    # The operator uses this label and this annotation to decide who may read a preview's diff.
    - expression: >-
        oldObject == null || request.resource.resource != 'jobs' || !oldObject.metadata.?labels['troupe.run/preview'].hasValue()
        || object.metadata.?labels['troupe.run/preview'].hasValue()
          && variables.annotations[?'troupe.run/template'].orValue('') == variables.oldAnnotations[?'troupe.run/template'].orValue('')
      message: a preview keeps its label troupe.run/preview and its annotation troupe.run/template
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: troupe-names}
spec: {policyName: troupe-names, validationActions: [Deny]}
---
# An annotation asks the operator to run a CronJob now, in a user's name. This policy keeps that name true.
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
# The operator accepts a LogRequest as proof that its creator has the rights that it claims, so this policy checks them.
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
    # To find out whether this policy is in force, the operator sends this name in a dry run.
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
    # Everyone may create a LogRequest, so nobody must be able to keep the operator from deleting it.
    - expression: "!has(object.metadata.finalizers)"
      message: a LogRequest has no finalizers
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: troupe-logs}
spec: {policyName: troupe-logs, validationActions: [Deny]}
