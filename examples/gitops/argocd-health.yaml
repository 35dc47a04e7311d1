# Teaches Argo CD the health of Troupe's resources:
#   kubectl -n argocd patch configmap argocd-cm --patch-file examples/gitops/argocd-health.yaml
data:
  resource.customizations.health.troupe.run_Job: &health |
    local status = obj.status or {}
    if (status.observedGeneration or -1) < (obj.metadata.generation or 0) then
      return {status = "Progressing", message = "waiting for the operator"}
    end
    local holds, message = {}, ""
    for _, condition in ipairs(status.conditions or {}) do
      holds[condition.type] = condition.status == "True"
      message = condition.message
    end
    if holds.Stalled then
      return {status = "Degraded", message = message}
    elseif holds.Reconciling then
      return {status = (obj.spec.suspend or status.hold) and "Suspended" or "Progressing", message = message}
    end
    return {status = "Healthy", message = message}
  resource.customizations.health.troupe.run_Runner: *health
  resource.customizations.health.troupe.run_CronJob: *health
  resource.customizations.health.troupe.run_Template: *health
  resource.customizations.health.troupe.run_Launch: *health
  resource.customizations.health.troupe.run_History: *health
  resource.customizations.health.troupe.run_Notifier: *health
  resource.customizations.health.troupe.run_Project: *health
  resource.customizations.health.troupe.run_Inventory: *health
  resource.customizations.health.troupe.run_MaintenanceWindow: *health
