// The addresses of the pages about the cluster.

import { lastNamespace } from "../lib/namespaces.js";
import { auditPage } from "./audit.js";
import { bookiesPage } from "./bookies.js";
import { brokersPage } from "./brokers.js";
import { doctorPage } from "./doctor.js";
import { overviewPage } from "./overview.js";
import { ringPage } from "./ring.js";
import { trashPage } from "./trash.js";

/** @type {import("../lib/router.js").Route[]} */
export const routes = [
  { path: "/", section: "", render: overviewPage },
  { path: "/brokers", section: "brokers", render: brokersPage },
  { path: "/bookies", section: "bookies", render: bookiesPage },
  { path: "/ring", section: "ring", render: (page) => ringPage(page, ...lastNamespace()) },
  { path: "/ring/:tenant/:namespace", section: "ring", render: (page) => ringPage(page, page.params.tenant, page.params.namespace) },
  { path: "/trash", section: "trash", render: trashPage },
  { path: "/audit", section: "audit", render: auditPage },
  { path: "/doctor", section: "doctor", render: doctorPage },
];
