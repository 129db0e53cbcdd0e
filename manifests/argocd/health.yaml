# Teaches Argo CD the health of our five kinds:
#   kubectl -n argocd patch configmap argocd-cm --patch-file manifests/argocd/health.yaml
data:
  resource.customizations.health.etcdlauncher.io_EtcdCluster: &health |
    local conditions = {}
    for _, condition in ipairs((obj.status or {}).conditions or {}) do
      conditions[condition.type] = condition
    end
    local good, bad = conditions.Ready or conditions.Complete, conditions.Degraded or conditions.Failed
    if good and good.reason == "Hibernated" then
      bad = conditions.Failed or bad
    end
    local generation = obj.metadata.generation
    if not good or (good.observedGeneration or generation) < generation then
      return {status = "Progressing", message = "waiting for the controller"}
    elseif bad and bad.status == "True" then
      return {status = "Degraded", message = bad.message}
    elseif good.reason == "Hibernated" or good.reason == "Paused" or good.reason == "Suspended" then
      return {status = "Suspended", message = good.message}
    elseif obj.kind == "EtcdUser" and good.status == "False" then
      local waits = good.reason == "Applying" or good.reason == "ClusterUnavailable"
      return {status = waits and "Progressing" or "Degraded", message = good.message}
    end
    return {status = good.status == "True" and "Healthy" or "Progressing", message = good.message}
  resource.customizations.health.etcdlauncher.io_EtcdBackup: *health
  resource.customizations.health.etcdlauncher.io_EtcdBackupSchedule: *health
  resource.customizations.health.etcdlauncher.io_EtcdRestore: *health
  resource.customizations.health.etcdlauncher.io_EtcdUser: *health
