blueprint:
  name: "edgegait: confirm on arrival"
  description: >-
    When a resident's phone comes home or their code opens the door, tell the node at that door. If it saw
    exactly one visitor around that time, gave them no name, and finds them most like this resident, it stores
    the walk as theirs. Make one automation for each resident.
  domain: automation
  homeassistant:
    min_version: 2024.10.0
  input:
    resident:
      name: Resident
      description: Their name, spelled as they are enrolled.
      selector:
        text:
    node:
      name: Node
      description: The id of the one that sees them come in.
      selector:
        text:
    phones:
      name: Their phone
      description: It arrives when this changes to home.
      default: []
      selector:
        entity:
          multiple: true
          filter:
            domain: [person, device_tracker]
    locks:
      name: Lock
      description: One that says who unlocked it, in its attribute changed_by.
      default: []
      selector:
        entity:
          multiple: true
          filter:
            domain: lock
    code_name:
      name: Their code's name
      description: What changed_by says after their code. It is not the code itself.
      default: ""
      selector:
        text:
    other_triggers:
      name: Other signs of their arrival
      description: Such as the event of a lock that tells of a code in another way, or their tag being scanned.
      default: []
      selector:
        trigger:
    before:
      name: Time before
      description: How long before that sign they may have passed the camera.
      default: 60
      selector:
        number:
          min: 1
          max: 300
          unit_of_measurement: s
    after:
      name: Time after
      description: How long after it. A phone often comes home while its owner is still in the street.
      default: 120
      selector:
        number:
          min: 1
          max: 300
          unit_of_measurement: s
    prefix:
      name: Topic prefix
      description: The node's mqtt.prefix.
      default: edgegait
      selector:
        text:

# A code that follows the phone is the same arrival.
mode: single
max_exceeded: silent

variables:
  resident: !input resident
  node: !input node
  code_name: !input code_name
  before: !input before
  after: !input after
  prefix: !input prefix

triggers:
  - trigger: state
    entity_id: !input phones
    not_from: [unknown, unavailable]
    to: home
  - id: edgegait_lock
    trigger: state
    entity_id: !input locks
    not_from: [unknown, unavailable]
    to: unlocked
  - triggers: !input other_triggers

conditions:
  - alias: A lock counts only for their own code
    condition: template
    value_template: >-
      {% set theirs = code_name | string | trim | lower %}
      {{ trigger.id != 'edgegait_lock'
         or (theirs != '' and trigger.to_state.attributes.get('changed_by', '') | string | trim | lower == theirs) }}

actions:
  - delay:
      seconds: "{{ after }}"
  - action: mqtt.publish
    data:
      topic: "{{ prefix }}/node/{{ node }}/request/confirm"
      qos: 1
      payload: >-
        {{ {'person': resident | string, 'within_s': before + after, 'by': 'homeassistant',
            'transaction': [this.entity_id, 'arrival', context.id] | join(' ')} | to_json }}
