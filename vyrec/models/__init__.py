"""From a config and a tensor index to `nn` programs. Nothing here reads a weight."""

from vyrec.models.ds4_flash import Ds4FlashConfig
from vyrec.models.families import ModelGraph, build_default_model, build_model
from vyrec.models.layer_programs import per_layer_programs, router_program
