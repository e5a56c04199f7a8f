"""Cases: their events, state and policy, and the use cases that change them.

Every use case that writes has the same steps: validate the request, load the case's state, plan
the new events with a pure `plan_*` function, append them, and build the reply. It returns a
`Write`, whose function runs under the ledger's lock.
"""
