// The pages of topics, their messages and subscriptions, and Kafka's groups.

import { groupPage } from "./group.js";
import { groupsPage } from "./groups.js";
import { listPage } from "./list.js";
import { subscriptionPage } from "./subscription.js";
import { topicPage } from "./topic.js";

/** @type {import("../lib/router.js").Route[]} */
export const routes = [
  { path: "/topics", section: "topics", render: listPage },
  { path: "/topics/:tenant/:namespace", section: "topics", render: listPage },
  { path: "/topic/:tenant/:namespace/:topic", section: "topics", render: topicPage },
  { path: "/topic/:tenant/:namespace/:topic/:tab", section: "topics", render: topicPage },
  { path: "/topic/:tenant/:namespace/:topic/subscriptions/:subscription", section: "topics", render: subscriptionPage },
  { path: "/groups", section: "groups", render: groupsPage },
  { path: "/groups/:tenant/:namespace", section: "groups", render: groupsPage },
  { path: "/group/:tenant/:namespace/:group", section: "groups", render: groupPage },
];
