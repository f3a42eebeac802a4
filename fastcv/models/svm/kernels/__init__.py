"""The dual of a support-vector machine, and a Newton step of the squared hinge on sparse rows."""
