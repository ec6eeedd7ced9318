# The names go into rules and a selector, so each is checked.

variable "name" {
  description = "The team's name, which is also its namespace and its key prefix"
  type        = string
  validation {
    condition     = can(regex("^[a-z0-9][a-z0-9-]{0,62}$", var.name)) && var.name != "default"
    error_message = "Use up to 63 lower-case letters, digits and dashes, and not \"default\"."
  }
}

variable "auth_method" {
  description = "The auth method that members log in to. It must map their groups to list.groups."
  type        = string
}

variable "group" {
  description = "The members' group at the identity provider; by default the team's name"
  type        = string
  default     = null
  validation {
    condition     = var.group == null || can(regex("^[^`[:cntrl:]]+$", var.group))
    error_message = "A group cannot be empty, or hold a backtick or a control character."
  }
}

variable "services" {
  description = "The service names that the team may register, configure and write intentions for; by default its name"
  type        = set(string)
  default     = null
  validation {
    condition     = alltrue([for name in coalesce(var.services, toset([])) : can(regex("^[a-z0-9][a-z0-9_-]*$", name))])
    error_message = "Use lower-case letters, digits, dashes and underscores."
  }
}

variable "upstreams" {
  description = "Other teams' services that the team may discover. Their intentions decide whether it may connect."
  type        = set(string)
  default     = []
  validation {
    condition     = alltrue([for name in var.upstreams : can(regex("^[a-z0-9][a-z0-9_-]*$", name))])
    error_message = "Use lower-case letters, digits, dashes and underscores."
  }
}
