//! A Kubernetes event that has yet to be published.

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};

use super::calls::MANAGER;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub reason: String,
    pub message: String,
    pub is_warning: bool,
}

impl Event {
    pub fn normal(reason: &str, message: String) -> Event {
        Event {
            reason: reason.into(),
            message,
            is_warning: false,
        }
    }

    pub fn warning(reason: &str, message: String) -> Event {
        Event {
            is_warning: true,
            ..Event::normal(reason, message)
        }
    }

    pub(super) fn about(
        self,
        object: &impl Resource<DynamicType = ()>,
        now: Timestamp,
    ) -> core::Event {
        core::Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{}-", object.name_any())),
                ..Default::default()
            },
            involved_object: object.object_ref(&()),
            type_: Some(if self.is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(self.reason),
            message: Some(self.message),
            source: Some(core::EventSource {
                component: Some(MANAGER.into()),
                host: None,
            }),
            count: Some(1),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            ..Default::default()
        }
    }
}
