"""molmill"""
